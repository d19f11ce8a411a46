"""The libraries that gpserve is compared with. Each is imported only when it is fitted."""
