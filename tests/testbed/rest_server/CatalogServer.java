import java.io.FileReader;
import java.util.Properties;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.relocated.com.google.common.collect.Maps;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;
import org.eclipse.jetty.server.ServerConnector;

/** Serves the JDBC catalog that a properties file describes, on a free loopback port, and prints that port. */
public class CatalogServer {
  public static void main(String[] arguments) throws Exception {
    Properties settings = new Properties();
    settings.load(new FileReader(arguments[0]));
    JdbcCatalog tables = new JdbcCatalog();
    tables.initialize("served", Maps.fromProperties(settings));

    ServletContextHandler routes = new ServletContextHandler();
    routes.addServlet(new RESTCatalogServlet(new RESTCatalogAdapter(tables)), "/*");
    Server jetty = new Server();
    ServerConnector loopback = new ServerConnector(jetty);
    loopback.setHost("127.0.0.1");
    jetty.addConnector(loopback);
    jetty.setHandler(routes);
    jetty.start();
    System.out.println(loopback.getLocalPort());
  }
}
