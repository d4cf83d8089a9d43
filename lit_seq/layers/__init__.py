"""The network interfaces, and the layers of our networks, written as their papers state them."""
