package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.PrintStream;
import java.util.HexFormat;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.context.event.ApplicationReadyEvent;
import org.springframework.cloud.context.config.annotation.RefreshScope;
import org.springframework.cloud.context.scope.refresh.RefreshScopeRefreshedEvent;
import org.springframework.context.event.EventListener;
import org.springframework.stereotype.Component;

/** Reports a property to ../scenario.py, at the start and after each refresh. */
@SpringBootApplication
class Application {
  private static final PrintStream REPORTS = System.out;

  private final Greeter greeter;

  Application(Greeter greeter) {
    this.greeter = greeter;
  }

  public static void main(String[] args) throws IOException {
    // Spring logs to standard output.
    System.setOut(System.err);
    SpringApplication.run(Application.class, args);
    System.in.readAllBytes();
    System.exit(0);
  }

  @EventListener({ApplicationReadyEvent.class, RefreshScopeRefreshedEvent.class})
  void report() {
    REPORTS.println("changed " + HexFormat.of().formatHex(greeter.greeting().getBytes(UTF_8)));
  }

  @Component
  @RefreshScope
  static class Greeter {
    @Value("${greeting:}")
    private String greeting;

    String greeting() {
      return greeting;
    }
  }
}
