pub mod grpc;
pub mod http;
pub mod process;
pub mod proxy;
