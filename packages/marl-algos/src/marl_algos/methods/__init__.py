"""The methods, each a recipe that puts parts together."""
