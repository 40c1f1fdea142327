library: frozen
name: facebook/dinov2-small
