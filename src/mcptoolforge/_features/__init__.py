"""What a server offers: tools, the write gate, resources, prompts and tasks."""
