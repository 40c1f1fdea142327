"""`model=resnet18`, `resnet34` and `resnet50`: the paper's networks, trained from scratch."""
