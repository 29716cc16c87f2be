"""The ways by which labels reach us. They record events, and `spamd.training.resolve` weighs them."""
