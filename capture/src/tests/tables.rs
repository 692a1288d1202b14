//! Tables that come, go and change their identity in a live source.
