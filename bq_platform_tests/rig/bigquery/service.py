"""BigQuery as it should answer: the emulator, with the checks and manners that it lacks."""

TEST_CLIENT = "bq-platform-tests"


class Service:
    def __init__(self, emulator):
        self.refusals = []
        self._emulator = emulator
        self._jobs = []
        self._uploaded = {}

    def jobs(self):
        return self._jobs

    def answer(self, request):
        upload = request.parameters.get("upload_id")
        if upload in self._uploaded:
            return self._uploaded[upload]
        answer = self._emulator.send(request)
        if request.method in ("POST", "PUT") and request.path.endswith(("/jobs", "/queries")):
            if job_id := answer.json.get("jobReference", {}).get("jobId"):
                self._jobs.append(self._emulator.job(request.project, job_id))
                if upload:
                    self._uploaded[upload] = answer
        return answer
