import org.openapitools.client.ApiClient;
import org.openapitools.client.api.NativeApi;
import org.openapitools.client.model.JsonTable;
import org.openapitools.client.model.PredictRequest;
import org.openapitools.client.model.TrainRequest;

/**
 * Trains and predicts through the client that openapi-generator generated. Arguments: the server's
 * URL, and the request as JSON. Prints the predicted means as JSON.
 */
public class UseJavaClient {
    public static void main(String[] arguments) throws Exception {
        var client = new ApiClient();
        client.updateBaseUri(arguments[0]);
        var mapper = client.getObjectMapper();
        var inputs = mapper.readTree(arguments[1]);
        var api = new NativeApi(client);
        var training = mapper.treeToValue(inputs.get("training"), TrainRequest.class);
        var summary = api.trainModel(
            NativeApi.APITrainModelRequest.newBuilder().trainRequest(training).build());
        var points = mapper.treeToValue(inputs.get("points"), JsonTable.class);
        var request = new PredictRequest().X(points);
        var prediction = api.predictPoints(NativeApi.APIPredictPointsRequest.newBuilder()
            .name(summary.getName()).predictRequest(request).build());
        System.out.println(mapper.writeValueAsString(prediction.getMean()));
    }
}
