from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricExportResult


def test_an_sdk_that_also_sends_metrics_gets_no_error_unless_its_token_is_wrong(serve):
    service, reader = serve("--grpc-port", "0", env={"WHOBROKE_TOKEN": "right"}), InMemoryMetricReader()
    provider = MeterProvider([reader], shutdown_on_exit=False)
    provider.get_meter("app").create_counter("requests").add(1)

    def sent(token):
        exporter = OTLPMetricExporter(service.grpc, insecure=True, headers={"authorization": f"Bearer {token}"})
        result = exporter.export(reader.get_metrics_data())
        exporter.shutdown()
        return result

    assert (sent("right"), sent("wrong")) == (MetricExportResult.SUCCESS, MetricExportResult.FAILURE)
