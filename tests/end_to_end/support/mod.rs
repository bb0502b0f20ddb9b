pub mod grpc;
pub mod process;
pub mod proxy;
