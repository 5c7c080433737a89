"""What people see of a run: progress, plots and TensorBoard events."""
