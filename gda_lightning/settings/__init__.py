"""From what the user typed to each command's checked, frozen settings. Nothing here needs torch."""
