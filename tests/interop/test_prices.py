"""Has the sandbox serve recorded replies of the price APIs, and checks what gpuform reads from them.

The one argument is the folder of recordings. They are of machines that the catalog lacks, so each
is renamed to one that it has.
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

GPUFORM = Path(os.environ["GPUFORM_BIN"]).resolve()
SAMPLES = Path(sys.argv.pop(1))


def sample(name, old="", new=""):
    return json.loads((SAMPLES / f"{name}.json").read_text().replace(old, new))


def update(cloud, **prices):
    """Every row of the file that an update writes, when the lists have only these entries."""
    empty = {"aws_products": [], "aws_spot": [], "aws_advisor": {"spot_advisor": {}}}
    with tempfile.TemporaryDirectory() as folder:
        scenario, out = Path(folder, "scenario.json"), Path(folder, "prices.csv")
        scenario.write_text(json.dumps({"prices": empty | prices}))
        serve = [GPUFORM, "sandbox", "serve", "--scenario", scenario]
        with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
            try:
                subprocess.run(
                    [GPUFORM, "catalog", "update", "--cloud", cloud, "--out", out],
                    env={
                        "GPUFORM_SANDBOX": server.stdout.readline().strip() or "none",
                        "PATH": str(GPUFORM.parent),
                    },
                    cwd=folder,
                    check=True,
                    capture_output=True,
                )
            finally:
                server.kill()
        return list(csv.DictReader(out.read_text().splitlines()))


def fresh(rows, *keys):
    new = (row for row in rows if row["source"] == "sandbox")
    return {" ".join(row[key] for key in keys): float(row["usd_per_hour"]) for row in new}


class Samples(unittest.TestCase):
    def test_aws_price_list(self):
        item = sample("aws_get_products_item", "m5.large", "g4dn.xlarge")
        # The recording is older than this attribute.
        item["product"]["attributes"]["regionCode"] = "us-east-1"
        found = fresh(update("aws", aws_products=[item]), "purchase")
        self.assertEqual(found, {"on_demand": 0.096, "commit_1y": 0.06, "commit_3y": 0.041})

    def test_aws_spot_history_gives_the_latest_price_of_each_zone(self):
        history = sample("aws_describe_spot_price_history", "m5.large", "g4dn.xlarge")
        zones = {
            "a": "use1-az1",
            "b": "use1-az2",
            "c": "use1-az4",
            "d": "use1-az6",
            "f": "use1-az5",
        }
        for item in history["SpotPriceHistory"]:
            item["AvailabilityZoneId"] = zones[item["AvailabilityZone"][-1]]
        found = fresh(update("aws", aws_spot=history["SpotPriceHistory"]), "zones")
        latest = {"use1-az1": 0.0423, "use1-az2": 0.0389, "use1-az4": 0.0381, "use1-az5": 0.0437}
        self.assertEqual({zone: found[zone] for zone in latest}, latest)

    def test_aws_spot_advisor(self):
        rows = update("aws", aws_advisor=sample("aws_spot_advisor_excerpt"))
        spot = (row for row in rows if (row["region"], row["purchase"]) == ("eu-north-1", "spot"))
        found = {row["instance_type"]: row["interruptions"] for row in spot}
        bands = {
            "g6.12xlarge": "7.5",
            "g5.48xlarge": "12.5",
            "g4dn.8xlarge": "17.5",
            "g6.48xlarge": "25",
        }
        self.assertEqual({name: found[name] for name in bands}, bands)

    def test_azure_leaves_out_windows_low_priority_and_dev_test(self):
        items = sample("azure_retail_prices_items", "Standard_NC6s_v3", "Standard_NC4as_T4_v3")
        found = fresh(update("azure", azure=items), "region", "purchase")
        expected = {
            "francecentral on_demand": 3.58,
            "francecentral spot": 0.761108,
            "francecentral commit_1y": round(19978 / 8760, 6),
            "francecentral commit_3y": round(30108 / 26280, 6),
        }
        self.assertEqual(found, expected)

    def test_google_sums_cores_memory_and_gpus(self):
        rows = update("gcp", gcp=sample("gcp_billing_skus")["skus"])
        found = fresh(rows, "instance_type", "region")
        one = 2.933908 + 12 * 0.031611 + 85 * 0.004237
        self.assertAlmostEqual(found["a2-highgpu-1g us-central1"], one)
        self.assertAlmostEqual(found["a2-highgpu-8g us-west1"], 8 * one)
        self.assertEqual([name for name in found if "ultra" in name or "asia" in name], [])

    def test_lambda_gives_cents_for_a_whole_machine(self):
        rows = update("lambda", **{"lambda": sample("lambda_instance_types")["data"]})
        found = fresh(rows, "instance_type", "region")
        self.assertEqual(found["gpu_8x_b200_sxm6 us-west-1"], 39.92)
        self.assertEqual(found["gpu_1x_gh200 us-east-3"], 1.49)


if __name__ == "__main__":
    unittest.main()
