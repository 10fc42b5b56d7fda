version: v2
modules:
  - path: proto
lint:
  use: [STANDARD]
  except:
    # The folder is named for the Python package, because `chidori` is taken on PyPI.
    - PACKAGE_DIRECTORY_MATCH
    # Services are named for what they are: HostCall, Runs, History, Admin.
    - SERVICE_SUFFIX
breaking:
  use: [FILE]
