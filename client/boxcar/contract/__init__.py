"""What client and server must agree on: outputs, parameters, geometry, images and errors."""
