"""What a server has declared, and how its resources, prompts and lists are served."""
