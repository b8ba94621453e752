"""What every operation is made of. Nothing here imports a framework."""
