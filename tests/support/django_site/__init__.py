"""A Django site and its worker, as a host would write them. Neither has an event loop of its own."""
