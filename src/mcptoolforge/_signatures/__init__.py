"""From a function to its parameters, schemas, validator and result encoder."""
