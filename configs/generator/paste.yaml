name: paste
