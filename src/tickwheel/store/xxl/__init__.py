"""What only XXL-JOB's protocol and its imports need."""
