"""The interfaces of networks, and the layers that ours are made of, as their papers state them."""
