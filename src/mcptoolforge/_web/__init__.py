"""What the inbox, the login's pages and the console all need in order to serve a browser."""
