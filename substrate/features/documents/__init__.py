"""What protocols and workflows share: `store` keeps their documents, and `mermaid` helps to draw them."""
