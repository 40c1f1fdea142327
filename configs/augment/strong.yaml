name: strong
