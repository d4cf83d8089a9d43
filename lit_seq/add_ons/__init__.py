"""Training methods that reweight or extend the loss. The core package imports none of them."""
