"""Pictures of the built-in tasks, drawn with numpy alone. Each is [H, W, 3] bytes."""
