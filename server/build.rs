const PROTO: &str = "../proto/nacos.proto";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={PROTO}");
    let mut services =
        tonic_prost_build::configure().build_client(false).codec_path("super::super::LeanCodec");
    for message in ["Payload", "Metadata", "Header", "Body"] {
        services = services.extern_path(format!(".{message}"), format!("::confstorm_proto::{message}"));
    }
    services.compile_fds(protox::compile([PROTO], ["../proto"])?)?;
    Ok(())
}
