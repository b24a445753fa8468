"""Approval requests, and the pages, API and notices by which people answer them."""
