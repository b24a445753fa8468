"""From a decoded message to an encoded reply, for every transport."""
