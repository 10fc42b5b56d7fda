/** Uploads a folder's files, to become the workspace of a new run. */

import { closeSync, constants, openSync, readFileSync, readlinkSync } from "node:fs";
import { realpath } from "node:fs/promises";
import type { MessageInitShape } from "@bufbuild/protobuf";
import { InvalidCall, messageOf } from "../errors.js";
import { isEscaped, toBytes, toText } from "../files/file-names.js";
import { buildGitFolder, EMPTY_GIT_FOLDERS, type GitFolder } from "../files/git-folder.js";
import { WorkspaceFiles } from "../files/workspace-files.js";
import { FileKind, type FileSchema } from "../gen/chidori_proto/v1/common_pb.js";
import { Runs } from "../gen/chidori_proto/v1/runs_pb.js";
import type { Connection } from "./connection.js";

const BATCH_BYTES = 2 * 2 ** 20; // Uploads are small, because other runs' commits wait while one is stored.
const BATCH_FILES = 1000; // A batch is read without a pause, and the process's other work waits meanwhile.
const MAX_IGNORED_FOLDERS = 64;

type Entry = MessageInitShape<typeof FileSchema>;

/** Stores the files in the daemon, and returns the fields of a start request that name them. */
export async function upload(connection: Connection, folder: string, include: string[]) {
  const chosen = await WorkspaceFiles.of(folder, include).catch(unreadable);
  const root = toText(await realpath(folder, "buffer"));
  // Commands can read the parts that are not uploaded only if the daemon is on this host.
  const isShared = connection.channel.isLocal && !isEscaped(root);
  const ignored = isShared ? chosen.readableIgnoredFolders().filter((path) => !isEscaped(path)) : [];
  const ignoredFolders = ignored.slice(0, MAX_IGNORED_FOLDERS);
  const git = isShared ? await buildGitFolder(root, chosen.leftOutPaths, ignoredFolders).catch(unreadable) : undefined;

  let leftOut = chosen.summary();
  if (ignored.length > MAX_IGNORED_FOLDERS) {
    leftOut += `; commands see only ${MAX_IGNORED_FOLDERS} of the ${ignored.length.toLocaleString("en-US")} git-ignored folders`;
  }
  if (leftOut) console.warn("%s; the option `include` takes one in", leftOut.replace(/\p{Cc}/gu, "?"));

  const workspace: Entry[] = [];
  for (const batch of batchesOf(contentsOf(root, chosen, git))) {
    const { ids } = await connection.request(Runs.method.upload, { contents: batch.map(([, content]) => content) });
    for (const [index, [entry, content]] of batch.entries()) {
      workspace.push(Object.assign(entry, { id: ids[index], size: BigInt(content.length) }));
    }
  }
  for (const { path, mode } of chosen.folders) workspace.push({ path, mode, kind: FileKind.FOLDER });
  if (git) workspace.push(...EMPTY_GIT_FOLDERS.map((path) => ({ path, kind: FileKind.FOLDER })));
  return { workspace, hostFolder: isShared ? { path: root, ignoredFolders, gitObjects: git?.objects } : undefined };
}

function* contentsOf(root: string, chosen: WorkspaceFiles, git: GitFolder | undefined): Generator<[Entry, Buffer]> {
  for (const { path, status } of chosen.files) {
    const realPath = toBytes(`${root}/${path}`);
    const modifiedAtNs = BigInt.asIntN(64, status.mtimeNs) === status.mtimeNs ? status.mtimeNs : 0n;
    try {
      if (status.isSymbolicLink())
        yield [{ path, modifiedAtNs, kind: FileKind.LINK }, readlinkSync(realPath, "buffer")];
      else yield [{ path, modifiedAtNs, mode: Number(status.mode) & 0o777 }, read(realPath)];
    } catch (error) {
      unreadable(error);
    }
  }
  for (const [path, content] of git?.files ?? []) yield [{ path }, content];
}

function* batchesOf(contents: Iterable<[Entry, Buffer]>): Generator<[Entry, Buffer][]> {
  let batch: [Entry, Buffer][] = [];
  let bytes = 0;
  for (const [entry, content] of contents) {
    if (batch.length === BATCH_FILES || (bytes && bytes + content.length > BATCH_BYTES)) {
      yield batch;
      batch = [];
      bytes = 0;
    }
    batch.push([entry, content]);
    bytes += content.length;
  }
  yield batch;
}

function read(path: Buffer): Buffer {
  // The file may have been replaced by a link or a pipe since it was chosen.
  const file = openSync(path, constants.O_RDONLY | constants.O_NOFOLLOW | constants.O_NONBLOCK);
  try {
    return readFileSync(file);
  } finally {
    closeSync(file);
  }
}

function unreadable(error: unknown): never {
  throw new InvalidCall(`cannot fill the workspace: ${messageOf(error)}`);
}
