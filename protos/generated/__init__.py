"""Code that `make protos` generates from the .proto files one folder up."""
