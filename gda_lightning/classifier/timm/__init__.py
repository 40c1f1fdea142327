"""`model=timm`: one of timm's pretrained networks, fine-tuned."""
