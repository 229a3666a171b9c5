"""What a user or an executor can do, with its permission checks. The API, console and XXL calls all use it."""
