"""Methods that weigh or extend the training loss. The core knows none of them."""
