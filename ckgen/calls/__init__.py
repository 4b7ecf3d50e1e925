"""The path from a function's arguments to a launch, and the gradient of a call."""
