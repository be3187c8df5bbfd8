"""A piece of work in one file, from which a person carries on."""
