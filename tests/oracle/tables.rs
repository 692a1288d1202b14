//! Tables that come, go and change their identity at the source.
