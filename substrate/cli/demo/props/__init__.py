"""The tools and configs that are copied into the demo's folder. Only its brokers run them."""
