"""The actor and critic networks. Those of all agents and twins are stacked, and run as one."""
