"""PyTorch. A module imports only those above it here. The others serve `gradients` and `operators`.

private             the hooks that PyTorch does not promise to keep
modes               what tracing, autograd and autocast ask of a call
memory              tensors as plain memory, and the eager short cut
gradients           the backward pass of a product
operators           the products and conversions, for the dispatcher
dtensor, moe        sharding rules, and the layer of experts
framework           sends each call down one of those paths
"""
