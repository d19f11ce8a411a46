"""What the HTTP protocol and the app share. The app can run without uvicorn, and loads later."""

# A client must send or read this much of a body within each `transfer_timeout_seconds`.
MIN_PROGRESS_BYTES = 256 * 2**10
# In the ASGI scope once the whole body has arrived, so that reading it needs no timeout.
BODY_COMPLETE_KEY = "gpserve.body_complete"
