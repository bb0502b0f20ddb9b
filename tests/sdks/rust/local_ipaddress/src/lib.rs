//! Stands in for the crate of this name, which finds the host's address by pointing a socket at a public one.

pub fn get() -> Option<String> {
    Some("127.0.0.1".to_owned())
}
