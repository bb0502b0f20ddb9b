# Fetches and builds the adapters. Sourced by `run` and `lint`.
# shellcheck shell=bash disable=SC2034

sdks=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
repository=${sdks%/tests/sdks}
built=$repository/target/sdks
all=(java-1.4.8 java-2.4.3 java-3.2.1 spring go python node rust)

# build NAME: also sets `adapter` to the command that starts it.
build() {
  local out=$built/$1
  mkdir -p "$out"
  case $1 in
    java-*)
      fetch_jars "$sdks/java/pom.xml" "$out" "-Dnacos.version=${1#java-}"
      compile_java "$sdks/java/Adapter.java" "$out"
      adapter=("${java[@]}" -cp "$out/classes:$out/jars/*" Adapter)
      ;;
    spring)
      fetch_jars "$sdks/spring/pom.xml" "$out"
      compile_java "$sdks/spring/Application.java" "$out"
      cp "$sdks/spring/application.properties" "$out/classes"
      adapter=("${java[@]}" -cp "$out/classes:$out/jars/*" example.Application)
      ;;
    go)
      go build -C "$sdks/go" -o "$out/adapter"
      adapter=("$out/adapter")
      ;;
    python)
      if ! cmp -s "$sdks/python/requirements.txt" "$out/installed"; then
        python3 -m venv --clear "$out"
        "$out/bin/pip" install --quiet --requirement "$sdks/python/requirements.txt"
        cp "$sdks/python/requirements.txt" "$out/installed"
      fi
      adapter=("$out/bin/python" "$sdks/python/adapter.py")
      ;;
    node)
      if ! cmp -s "$sdks/node/package-lock.json" "$sdks/node/node_modules/.installed"; then
        npm ci --prefix "$sdks/node" --ignore-scripts --no-audit --no-fund --loglevel error
        cp "$sdks/node/package-lock.json" "$sdks/node/node_modules/.installed"
      fi
      # The real binary, because a version manager's shim needs the real $HOME.
      adapter=("$(node --print process.execPath)" "$sdks/node/adapter.js")
      ;;
    rust)
      cargo build --quiet --locked --manifest-path "$sdks/rust/Cargo.toml" --target-dir "$out"
      adapter=("$out/debug/adapter")
      ;;
  esac
}

# Java ignores $HOME. With a hosts file it never asks DNS, as Spring would for the name of this host.
java=(java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData -Duser.home=. -Djdk.net.hosts.file=/etc/hosts)

# fetch_jars POM DIRECTORY [MAVEN_OPTION...]
fetch_jars() {
  cmp -s "$1" "$2/installed" && return
  rm -rf "$2/jars"
  MAVEN_OPTS="-XX:TieredStopAtLevel=1 -Djansi.noreset=true ${MAVEN_OPTS-}" mvn --batch-mode --quiet --file "$1" "${@:3}" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies "-DoutputDirectory=$2/jars"
  cp "$1" "$2/installed"
}

# compile_java SOURCE DIRECTORY
compile_java() {
  javac --release 17 -proc:none -Xlint:all -Werror -cp "$2/jars/*" -d "$2/classes" "$1"
}
