_target_: copies.Copies
strength: 0
