//! Pull requests, comments and `update`.
