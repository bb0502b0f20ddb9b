import static java.nio.charset.StandardCharsets.UTF_8;

import com.alibaba.nacos.api.NacosFactory;
import com.alibaba.nacos.api.config.ConfigService;
import com.alibaba.nacos.api.config.listener.AbstractListener;
import com.alibaba.nacos.api.exception.NacosException;
import java.util.HexFormat;
import java.util.Properties;
import java.util.Scanner;

/** Puts the Java SDK, in any version, behind the line protocol of ../scenario.py. */
final class Adapter {
  private static final String GROUP = "DEFAULT_GROUP";

  public static void main(String[] args) throws NacosException, ReflectiveOperationException {
    var properties = new Properties();
    properties.put("serverAddr", System.getenv("SERVER"));
    properties.put("username", System.getenv("USERNAME"));
    properties.put("password", System.getenv("PASSWORD"));
    var client = NacosFactory.createConfigService(properties);
    for (var lines = new Scanner(System.in, UTF_8); lines.hasNextLine(); ) {
      try {
        say("ok", call(client, lines.nextLine().split(" ", -1)));
      } catch (NacosException error) {
        say("error", error.toString());
      }
    }
    System.exit(0);
  }

  private static String call(ConfigService client, String[] words)
      throws NacosException, ReflectiveOperationException {
    var id = words[1];
    var content = new String(HexFormat.of().parseHex(words[2]), UTF_8);
    return switch (words[0]) {
      case "get" -> client.getConfig(id, GROUP, 10_000);
      case "publish" -> confirm(client.publishConfig(id, GROUP, content));
      case "cas" -> {
        // By reflection, because 1.4 lacks the method.
        var text = String.class;
        var cas = ConfigService.class.getMethod("publishConfigCas", text, text, text, text);
        yield confirm((boolean) cas.invoke(client, id, GROUP, content, words[3]));
      }
      case "delete" -> confirm(client.removeConfig(id, GROUP));
      case "listen" -> {
        client.addListener(id, GROUP, new Reporter());
        yield null;
      }
      default -> throw new IllegalArgumentException(words[0]);
    };
  }

  private static String confirm(boolean done) throws NacosException {
    if (!done) {
      throw new NacosException(0, "returned false");
    }
    return null;
  }

  private static void say(String kind, String text) {
    var hex = text == null ? "" : HexFormat.of().formatHex(text.getBytes(UTF_8));
    System.out.println(kind + " " + hex);
  }

  private static final class Reporter extends AbstractListener {
    @Override
    public void receiveConfigInfo(String content) {
      say("changed", content);
    }
  }
}
