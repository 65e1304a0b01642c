"""The boundary: checks on input, and the forms in which rows reach a device."""
