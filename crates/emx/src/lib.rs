//! Fast, reliable message passing over ordinary Ethernet.
