"""World models and the simulator."""
