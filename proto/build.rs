fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=nacos.proto");
    prost_build::Config::new().bytes(["."]).compile_fds(protox::compile(["nacos.proto"], ["."])?)?;
    Ok(())
}
