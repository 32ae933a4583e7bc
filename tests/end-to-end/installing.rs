//! Installing, inspecting and swapping providers.
